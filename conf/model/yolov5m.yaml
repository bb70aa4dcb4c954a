name: yolov5m
