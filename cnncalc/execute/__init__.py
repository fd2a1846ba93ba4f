"""The numpy executor, which checks shape inference independently.

It reads a layer's declared fields and real arrays, and never an inferred size or the size formula. From shape
inference it takes only the channel axis and the batch axis of each tensor.
"""
