"""The two papers that ThinSlice implements, by method."""

CITATIONS = {
    "mlp-srgan": "Mitha S, Choe S, Maralani PJ, Moody AR, Khademi A. MLP-SRGAN: A Single-Dimension Super Resolution GAN"
    " using MLP-Mixer. arXiv:2303.06298, 2023.",
    "dictionary": "PSR: Unified Framework of Parameter-Learning-Based MR Image Superresolution. Journal of Healthcare"
    " Engineering 2021, article 5591660. https://www.hindawi.com/journals/jhe/2021/5591660/",
}
