"""Stream host blocks to a device, and cache them there."""
