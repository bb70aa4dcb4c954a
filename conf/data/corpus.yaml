name: corpus
batch_size: 4
