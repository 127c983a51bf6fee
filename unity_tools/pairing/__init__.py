"""Which frames show one viewpoint, and under which level of light."""
