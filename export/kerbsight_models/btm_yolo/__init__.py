"""BTM-YOLO, a detector of small objects in fog (Jiang and Liu, 2023)."""
