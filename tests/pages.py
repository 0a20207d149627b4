"""Reading back the data that an exported page holds."""

import json
import re


def data_of(page):
    return json.loads(
        re.search(r'<script type="application/json" id="saved">(.*?)</script>', page)[1]
    )
