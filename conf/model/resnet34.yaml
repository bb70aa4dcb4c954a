name: resnet34
