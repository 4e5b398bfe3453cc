# UCT on the score alone.
w: 0
