"""From frames to people: streams, detectors, tracks, zones and drawing."""
