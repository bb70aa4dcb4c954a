name: mobilenet_v3_small
