"""Two implementations, each beside its twin: does the gap shrink with the precision?"""
