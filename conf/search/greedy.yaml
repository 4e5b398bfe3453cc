# Always improve the best valid node.
rule: greedy
