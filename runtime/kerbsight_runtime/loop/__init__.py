"""The real-time loop, and the parts that keep cameras, models and outputs from holding each other up."""
