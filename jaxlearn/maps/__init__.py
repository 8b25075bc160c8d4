"""Topographic maps, and embeddings that keep variance or distances."""
