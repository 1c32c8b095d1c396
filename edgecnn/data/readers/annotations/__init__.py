"""Photos with boxes: a YOLO data.yaml, or Pascal VOC or COCO annotations."""
