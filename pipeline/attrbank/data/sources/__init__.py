"""What `predict` is pointed at: images, folders, lists, tables and videos, and boxes within them."""
