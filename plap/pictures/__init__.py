"""Pictures and masks: reading, coding, comparing and drawing them."""
