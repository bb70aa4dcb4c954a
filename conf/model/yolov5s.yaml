name: yolov5s
