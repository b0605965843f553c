"""Converts routes to text: scene facts, landmarks, route segments and instruction templates."""
