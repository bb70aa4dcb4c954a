name: yolov5n
