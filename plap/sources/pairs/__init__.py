"""Photographs or renders of one scene under several lightings."""
