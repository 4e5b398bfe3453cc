"""An autonomous ML engineer: MARS tree search over code repositories, in parallel on Ray."""
