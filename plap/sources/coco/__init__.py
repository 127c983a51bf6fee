"""COCO, and the exports that borrow its format."""
