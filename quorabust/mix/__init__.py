"""Query mixes: has the traffic moved, and do the labelled rows still cover it?"""
