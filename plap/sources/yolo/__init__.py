"""YOLO datasets: a text file of labels for each image, and a YAML file that names the classes and the splits."""
