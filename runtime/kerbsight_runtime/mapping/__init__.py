"""From disparity to what a controller needs: ground, sectors, kerbs and where objects are."""
