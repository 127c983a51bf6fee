"""The frozen Segment Anything models, behind one interface."""
