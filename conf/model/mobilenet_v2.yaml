name: mobilenet_v2
