"""tf.data: datasets, their transformations, and the iterators that read them."""
