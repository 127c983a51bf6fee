"""Pascal VOC, and the folders that labelme and CVAT write in its image."""
