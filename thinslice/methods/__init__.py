"""Upsampling methods: arrays in, arrays out, with the slice axis first."""
