"""Arrow IPC files and streams: Feather, and the shards of Hugging Face's datasets."""
