"""What the benchmark and the drills share: servers, contenders and load."""
