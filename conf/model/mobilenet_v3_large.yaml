name: mobilenet_v3_large
