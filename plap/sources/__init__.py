"""Datasets as their publishers and labelling tools lay them out. Each ends as a `Source` of `Item`s."""
