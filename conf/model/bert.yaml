name: bert
