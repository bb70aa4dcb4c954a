name: yolov5l
