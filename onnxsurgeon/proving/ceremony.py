"""The points of the public SRS that a verifier needs, so that it does not have to take a key's word for them.

The public SRS comes from the Perpetual Powers of Tau ceremony, whose secret is called s here. These points are read from
tests/assets/kzg1.srs in ezkl's repository, which is the public SRS for logrows 1: its SHA-256 is the one that ezkl lists
in src/srs_sha.rs. The files for more rows hold more powers of the same s, so they have these same points.
"""

# The coordinates of BN254's points lie in this field. It is not the one in which circuits compute.
BASE_FIELD = 21888242871839275222246405745257275088696311157297823662689037894645226208583
COORDINATE_BYTES = 32
POINT_BYTES = 2 * COORDINATE_BYTES  # a point of the first group, such as a commitment
HEADER_BYTES = 4  # an SRS file begins with its logrows

# A point of the first group is (x, y).
G1 = (1, 2)
S_G1 = (
    0x269350B5ECD44C007F8FCAE1ABF6D2E4BB3D11E31115DAFBAC15E801F2B91E69,
    0x094818A234BE895AE686071693E4FA85BFBB0D65B2EBE926E2D29AD22F98B08C,
)
# In the second group each coordinate has a real and an imaginary part, in that order.
G2 = (
    0x1800DEEF121F1E76426A00665E5C4479674322D4F75EDADD46DEBD5CD992F6ED,
    0x198E9393920D483A7260BFB731FB5D25F1AA493335A9E71297E485B7AEF312C2,
    0x12C85EA5DB8C6DEB4AAB71808DCB408FE3D1E7690C43D37B4CE6CC0166FA7DAA,
    0x090689D0585FF075EC9E99AD690C3395BC4B313370B38EF355ACDADCD122975B,
)
S_G2 = (
    0x17944351223333F260DDC3B4AF45191B856689EDA9EAB5CBCDDBBE570CE860D2,
    0x186282957DB913ABD99F91DB59FE69922E95040603EF44C0BD7AA3ADEEF8F5AC,
    0x297772D34BC9AA8AE56162486363FFE417B02DC7E8C207FC2CC20203E67A02AD,
    0x298ADC7396BD3865CBF6D6DF91BAE406694E6D2215BAA893BDEADB63052895F4,
)


def srs_file(logrows: int, *points: tuple[int, ...]) -> bytes:
    """Encode points as halo2 stores an SRS: its logrows, then each coordinate in Montgomery form, lowest byte first."""
    coordinates = ((x << 8 * COORDINATE_BYTES) % BASE_FIELD for point in points for x in point)
    points_bytes = b"".join(x.to_bytes(COORDINATE_BYTES, "little") for x in coordinates)
    return logrows.to_bytes(HEADER_BYTES, "little") + points_bytes


# What a key from the public SRS holds as `srs_points`. A verifier never reads the Lagrange form, which follows the
# powers in an SRS, so a key repeats the powers in its place.
PUBLIC_POINTS = srs_file(1, G1, S_G1, G1, S_G1, G2, S_G2)
