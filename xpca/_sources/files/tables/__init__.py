"""What all tables with named columns share, whatever their format."""
