"""Builders for furniture and fixtures. Each returns one random, unplaced variant whose front faces +y."""
