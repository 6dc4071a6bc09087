"""The steps of `kerbsight init`, from a camera and some answers to a robot.yaml."""
