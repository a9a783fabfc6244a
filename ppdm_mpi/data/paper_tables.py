"""The test errors, in per cent, that the committee paper publishes.

Kokkinos and Margaritis, "A Regularization Network Committee Machine of isolated Regularization Networks for
Distributed Privacy Preserving Data Mining", tables 1 to 6.
"""

#: Data set: number of modules: errors of majority voting, the committee and a single network.
TABLES: dict[str, dict[int, tuple[float, float, float]]] = {
    "iris": {
        10: (5.2, 3.1, 3.3),
        11: (8.3, 2.7, 3.1),
        12: (6.3, 2.7, 2.7),
        13: (5.8, 2.5, 2.7),
        14: (4.2, 3.8, 2.5),
        15: (4.2, 3.5, 2.9),
    },
    "diabetes": {
        50: (30.2, 26.7, 25.9),
        55: (29.3, 25.4, 25.4),
        60: (29.7, 26.7, 24.6),
        65: (31.5, 25.9, 25.0),
        70: (32.3, 25.0, 24.1),
        75: (31.0, 26.7, 26.3),
    },
    "wisconsin": {
        10: (3.7, 3.5, 3.7),
        20: (3.6, 2.9, 3.2),
        30: (4.3, 3.6, 3.3),
        40: (4.4, 3.3, 3.5),
        50: (4.1, 3.5, 3.5),
        60: (4.9, 3.5, 3.8),
    },
    "vehicle": {
        5: (27.3, 23.4, 21.5),
        10: (31.3, 25.4, 20.7),
        15: (33.2, 27.7, 21.1),
        20: (32.4, 27.3, 20.7),
        25: (33.6, 28.5, 20.7),
        30: (37.5, 30.1, 21.1),
    },
    "glass": {
        10: (38.8, 34.3, 32.8),
        12: (40.3, 38.8, 33.6),
        14: (38.8, 37.3, 32.1),
        16: (39.6, 36.6, 32.8),
        18: (43.3, 35.8, 34.3),
        20: (44.8, 37.3, 32.8),
    },
    "wine": {
        11: (3.6, 2.7, 2.4),
        12: (2.5, 2.5, 2.5),
        13: (3.1, 3.1, 2.5),
        14: (3.8, 2.7, 2.9),
        15: (2.7, 1.8, 1.8),
        16: (3.6, 2.0, 2.2),
        17: (3.8, 2.7, 2.7),
    },
}

#: The rows and features of the one set that is not bundled.
DIABETES_SHAPE = (768, 8)
