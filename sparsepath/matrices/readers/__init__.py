"""Matrix files, as people and programs write them."""
