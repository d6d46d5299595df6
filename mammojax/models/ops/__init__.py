"""Array operations behind the layers, each with a plain form and a faster one.

Feature maps are laid out as height, width, batch, channel. The batch is therefore the second-last
axis of every activation, and a shift in space moves whole contiguous blocks.
"""
