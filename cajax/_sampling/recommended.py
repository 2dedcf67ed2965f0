from cajax._sampling.pan import PAN


class Recommended(PAN):
    name = "recommended"
