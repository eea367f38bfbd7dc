"""Measures how far a sound kernel's outputs may lie from a tape's exact ones.

Each step gets a bound on its rounding error. The tape is then replayed with random errors within
those bounds, and the spread of each output element over these reruns gives its allowance.

precision    the roundings that the kernel's declared precision permits
bounds       walks the tape, and gives each step its bound
elementwise  the bounds of elementwise steps
sums         the bounds of reductions, matrix products and convolutions
rearranged   what another algorithm is allowed, such as Winograd's or a chunked scan
row_dots     the extra error of flash attention's way to compute softmax's backward
reruns       replays the tape with errors, and collects each output's variance
jumps        the extra allowance where an error can flip a comparison, an argmax or a rounding
expectation  decides how many reruns a case needs, and hands the judge its numbers
"""
