"""From text files to a prepared folder, and from that to packed batches."""
