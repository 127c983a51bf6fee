"""The paper's diagram as files: gates, adapter, the backbones they attach to, and the whole model."""
