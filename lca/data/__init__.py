"""What a model is fed and measured against: prompts, detections, and fingerprints of pictures."""
