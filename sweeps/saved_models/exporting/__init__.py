"""What `export` does beyond converting: quantising, and delivering to a folder, a bucket or the registry."""
