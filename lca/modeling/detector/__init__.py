"""An object detector of `transformers`, which finds and names what SAM then segments."""
