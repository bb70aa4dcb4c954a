name: yolov5x
