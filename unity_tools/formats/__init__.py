"""Reading Perception's capture layouts into frames."""
