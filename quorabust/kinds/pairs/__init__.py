"""Duplicate questions: do two texts ask the same thing?"""
