// Built twice. gcc describes Widget only in the unit that has its virtual table.
namespace ui {
struct Widget {
    Widget *parent = nullptr;
    long bounds[6];
    virtual void draw();
};
}

#ifdef DEFINING
void ui::Widget::draw() {}
#else
ui::Widget *volatile root;
int main() { root = new ui::Widget; }
#endif
